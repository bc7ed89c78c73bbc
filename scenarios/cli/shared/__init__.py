"""What the commands are built from: options, terminal output, and the work behind them."""
