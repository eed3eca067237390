"""From a budget and the data's size to network sizes, trial lengths and the division of time."""
