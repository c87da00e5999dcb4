"""Running tiles on devices, and collecting and saving their outputs."""
