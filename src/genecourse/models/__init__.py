"""The per-gene model, and the stages that follow from it: tests, selection and profiles.

`gene_tests` is the entry point. `question` resolves the profile and the reference, `design_matrix`
and `splines` build the nested designs, `pairing` estimates which samples share a subject, and
`observations` gives each value its weight or dispersion; `gene_model` assembles these. `f_test`
(with `shape_prior` and `unreplicated`), `contrasts` and `rhythms` compute the statistics, and
`calls` and `replicates` classify the genes. `selection` and `profiles` feed the clustering.
"""
