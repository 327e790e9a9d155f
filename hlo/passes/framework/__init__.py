"""What runs passes and rules, edits the graph for them, and checks them."""
