"""The tuned sampler for short tests: split Hamiltonian Monte Carlo around a Laplace approximation."""
