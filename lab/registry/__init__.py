"""What an operation is: its declaration, its parameters, and modules of your own."""
