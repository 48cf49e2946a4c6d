"""`envdiff lsp`: the checker, for editors."""
