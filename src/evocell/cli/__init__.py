"""The command-line interface: parses arguments, calls the API and prints the results."""
