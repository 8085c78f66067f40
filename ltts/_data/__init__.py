"""From the containers that users have to plain arrays, and back."""
