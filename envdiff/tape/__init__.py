"""The tape: scalar operations as plain data, and the passes that turn one tape into another."""
