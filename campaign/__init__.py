"""What a campaign is, and what is kept of it."""
