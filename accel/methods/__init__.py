"""Finding a method, reading what it declares, and binding a call to it."""
