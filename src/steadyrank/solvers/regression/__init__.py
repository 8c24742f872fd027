"""Huber regression with an ℓ1 or a nuclear penalty: solvers, tuning and debiasing."""
