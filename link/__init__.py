"""The messages between the plan, the agent and the operator, and the transports that carry them."""
