"""Tables and queries. Each query takes a connection: the caller owns the transaction."""
