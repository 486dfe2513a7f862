"""The simulation study of the CGR paper: clustering methods compared on 32 scenarios."""
