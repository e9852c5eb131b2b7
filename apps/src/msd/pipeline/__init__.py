"""The method: observe a capture, plan a shot, and film it window by window."""
