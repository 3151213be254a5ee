"""Baselines that predict a moving user's beam from periodic bursts."""
