"""The wire models: the API's requests and responses."""
