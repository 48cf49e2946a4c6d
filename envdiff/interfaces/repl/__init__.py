"""The interactive prompt, and the screen that it shares with the command line."""
