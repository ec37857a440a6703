"""One agent on one MDP: the three loops, the walker and regret accounting."""
