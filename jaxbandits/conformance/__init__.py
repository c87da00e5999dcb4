"""`jaxbandits.check`: conformance checks for built-in and user-defined components."""
