"""For short tests: split Hamiltonian Monte Carlo around a Laplace approximation."""
