# A multi-group model without DIF, with TAM at its defaults: point estimates only.
#   Rscript r_tam.R data.csv GROUP WEIGHTS 2pl|3pl
suppressMessages(library(TAM))
given <- commandArgs(TRUE)
frame <- read.csv(given[1])
if ("response" %in% names(frame)) {
  person <- factor(frame$person)
  item <- factor(frame$item)
  items <- matrix(NA, nlevels(person), nlevels(item), dimnames = list(NULL, levels(item)))
  items[cbind(person, item)] <- frame$response
  frame <- frame[match(levels(person), frame$person), ]
} else {
  items <- frame[grepl("^[IPR][0-9]", names(frame))]
}
items <- items[, which(apply(items, 2, var, na.rm = TRUE) > 0)]
group <- frame[[given[2]]]
weights <- frame[[given[3]]]
fit <- if (given[4] == "3pl") {
  tam.mml.3pl(items, group = group, pweights = weights, est.guess = seq_len(ncol(items)),
              guess = rep(0.2, ncol(items)), verbose = FALSE)
} else {
  tam.mml.2pl(items, group = group, pweights = weights, verbose = FALSE)
}
