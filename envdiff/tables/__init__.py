"""Tables in memory: columns, the links between tables, and the relational operations on them."""
