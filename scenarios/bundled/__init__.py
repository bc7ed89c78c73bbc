"""The scenarios that come with dapsim."""
