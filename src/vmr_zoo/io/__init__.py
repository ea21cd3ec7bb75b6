"""What the zoo stores, and reads back."""
