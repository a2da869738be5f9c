"""A problem split into subsystems along its measured species."""
