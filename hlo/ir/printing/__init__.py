"""From the IR to text, in four styles."""
