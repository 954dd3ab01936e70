"""From config and catalogue to the plan. Nothing here starts a process or inspects the host."""
