# Camilli's design with R's mirt: point estimates with standard errors, at its defaults.
#   Rscript r_mirt_traits.R data.csv
suppressMessages(library(mirt))
frame <- read.csv(commandArgs(TRUE)[1])
items <- frame[-1]
model <- mirt.model("target = 1-10\nnuisance = 6-10\nFREE[G2] = (GROUP, COV_21)")
fit <- multipleGroup(items, model, group = factor(frame[[1]]), SE = TRUE, verbose = FALSE,
                     invariance = c(names(items), "free_means", "free_var"))
stopifnot(extract.mirt(fit, "nest") == 30, all(is.finite(diag(vcov(fit)))))
