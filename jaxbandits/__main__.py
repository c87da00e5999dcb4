"""The entry point of `python -m jaxbandits`."""

from jaxbandits.cli import main

if __name__ == "__main__":
    main()
