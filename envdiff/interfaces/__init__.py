"""The ways to run a script: Python, the command line, the REPL and notebooks."""
