# Likelihood-ratio DIF with R's mirt, at its defaults: free one item at a time.
#   Rscript r_mirt.R data.csv
suppressMessages(library(mirt))
frame <- read.csv(commandArgs(TRUE)[1])
items <- frame[-1]
top <- max(items, na.rm = TRUE)
equal <- multipleGroup(items, 1, group = factor(frame[[1]]), verbose = FALSE,
                       invariance = c(names(items), "free_means", "free_var"))
intercepts <- if (top == 1) "d" else paste0("d", seq_len(top))
tests <- DIF(equal, c("a1", intercepts), scheme = "drop", verbose = FALSE)
stopifnot(nrow(tests) == ncol(items))
