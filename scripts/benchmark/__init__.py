"""Our speed beside scalar loops, a plain vmap of a scan, and public libraries."""
