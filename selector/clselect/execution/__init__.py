"""Plans and one-call functions: building schedules on a device, and running them on arrays."""
