"""Users' files to domains: formats to a table, columns to roles, records to rows."""
