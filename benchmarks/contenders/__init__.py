"""Programs that each do one piece of work, in a process of their own."""
