"""The teacher's linear-chain conditional random field."""
