"""The agent, and its assembly from a resolved configuration."""
