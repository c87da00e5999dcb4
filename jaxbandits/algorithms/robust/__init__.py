"""Algorithms for adversarially corrupted rewards, and their non-robust baselines.

Shapes use M for agents and K for arms. Formulas follow the papers: L is the number of agents, L_k is the number of
holders of arm k (the agents whose arm set contains it), and L_min is the smallest L_k.
"""
