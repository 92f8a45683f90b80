"""What operators are shown of a realm, as plain data for the commands and the dashboard."""
