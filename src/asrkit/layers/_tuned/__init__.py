"""Faster forms of the layers' equations, for XLA or for one kind of device.

Each gives the result of a plain form in the package above, which chooses it, and is tested against that form.
"""
