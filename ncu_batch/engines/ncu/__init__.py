"""The ncu engine: Nsight Systems lists the launches, then Nsight Compute counts them."""
