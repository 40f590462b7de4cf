"""Objects, job directories and durable writes."""
