"""The exact estimator: Huber's loss with the nuclear norm, solved to a duality gap."""
