"""Users' own policies: loading, versioning and failure reporting."""
