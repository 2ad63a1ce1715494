"""What is known of a graph function: its sizes, what its calls do, and which memory is needed when."""
