"""From a finding to the nodes that cause it, and to a reproducer for each."""
