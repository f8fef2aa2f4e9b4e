"""What the commands do, from their arguments to a result that the command line prints."""
