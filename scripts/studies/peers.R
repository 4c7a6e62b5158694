# The peers in R, for r_peers.py. Each line of input names a peer, a data file and a file for its
# table. Each line of output has the CPU seconds that this took, and any error.
#
# A table has a row for each group, item and split. `slope` and `intercept` are the group's own, and
# `fair_slope` and `fair_intercept` what they would be without DIF, on its standardized trait.

calibrate <- function(items, group) {
  lapply(split(items, group), mirt::mirt, model = 1, SE = TRUE, verbose = FALSE)
}

# robustDIF on separate calibrations, with its defaults. Its default test mixes slope and intercept,
# so its tests of each are made too, and give the linking.
robustDIF <- function(items, group) {
  estimates <- robustDIF::get_model_parms(unname(calibrate(items, group)[c("R", "F")]))
  mixed <- robustDIF::rdif(estimates)
  intercepts <- robustDIF::rdif(estimates, "d_fun1")
  slopes <- robustDIF::rdif(estimates, "a_fun1")
  reference <- as.matrix(estimates$est$group.1)
  focal <- as.matrix(estimates$est$group.2)
  by_split <- function(x) rep(x, each = ncol(focal) - 1)
  data.frame(
    group = "F", item = by_split(names(items)),
    slope = by_split(focal[, 1]), intercept = c(t(focal[, -1])),
    fair_slope = by_split(reference[, 1] * slopes$est),
    fair_intercept = c(t(reference[, -1] + reference[, 1] * intercepts$est)),
    p = mixed$dif.test$p.val, intercept_p = intercepts$dif.test$p.val,
    slope_p = by_split(slopes$dif.test$p.val)
  )
}

# regDIF's lasso, at the penalty with the lowest BIC. Its defaults of 100 penalties and a tolerance
# of 1e-5 take too long for a study.
regDIF <- function(items, group, proxy = NULL, penalties = 20, tolerance = 1e-3) {
  x <- c(scale(group == "F"))
  path <- regDIF::regDIF(items, data.frame(x = x), proxy, num.tau = penalties,
                         control = list(tol = tolerance))
  best <- which.min(path$bic)
  if (is.null(proxy)) {
    centre <- path$impact[1, best] * max(x)
    spread <- exp(path$impact[2, best] * max(x) / 2)
  } else {
    centre <- mean(scale(proxy)[group == "F"])
    spread <- sd(scale(proxy)[group == "F"])
  }
  do.call(rbind, lapply(names(items), function(item) {
    of <- function(table, part) table[startsWith(rownames(table), paste0(item, part)), best]
    slope <- function(x) of(path$base, ".slp") + of(path$dif, ".slp") * x
    intercept <- function(x) of(path$base, ".int") + of(path$dif, ".int") * x + slope(x) * centre
    data.frame(
      group = "F", item = item, slope = slope(max(x)) * spread, intercept = intercept(max(x)),
      fair_slope = slope(min(x)) * spread, fair_intercept = intercept(min(x)),
      flagged = any(of(path$dif, ".") != 0), row.names = NULL
    )
  }))
}

# The same with the total score in place of the trait, as in its help page. That is far quicker.
regDIF_proxy <- function(items, group) regDIF(items, group, rowSums(items), 25, 1e-4)

# sirt's alignment of separate calibrations, for binary items. Its own rule frees a parameter that
# is over a tolerance from the joint one, here the negligible bound. `p` is a Wald test of both.
# It aligns the slopes' logarithms, since by default the groups' SDs can run off into the hundreds.
alignment <- function(items, group) {
  fits <- calibrate(items, group)
  of <- function(name) t(sapply(fits, function(f) mirt::coef(f, simplify = TRUE)$items[, name]))
  slope <- of("a1")
  intercept <- of("d")
  aligned <- sirt::invariance.alignment(pmax(slope, 0.05), intercept, meth = 2)
  joint <- sirt::invariance_alignment_constraints(aligned, 0.426, 0.426)
  freed <- pmax(abs(joint$lambda_list$parm_dif), abs(joint$nu_list$parm_dif)) > 1e-5
  do.call(rbind, lapply(seq_along(fits), function(g) {
    joint_slope <- joint$lambda_list$parm_joint
    fair_slope <- joint_slope * aligned$pars$psi0[g]
    fair_intercept <- joint$nu_list$parm_joint + joint_slope * aligned$pars$alpha0[g]
    gaps <- cbind(slope[g, ] - fair_slope, intercept[g, ] - fair_intercept)
    wald <- sapply(seq_along(items), function(i) {
      mahalanobis(gaps[i, ], 0, mirt::vcov(fits[[g]])[2 * i - 1:0, 2 * i - 1:0])
    })
    data.frame(
      group = names(fits)[g], item = names(items), slope = slope[g, ], intercept = intercept[g, ],
      fair_slope, fair_intercept, flagged = freed[g, ], p = pchisq(wald, 2, lower.tail = FALSE)
    )
  }))
}

requests <- file("stdin", "r")
while (length(line <- readLines(requests, 1))) {
  words <- strsplit(line, "\t")[[1]]
  frame <- read.csv(words[2], colClasses = c(group = "character"))
  started <- proc.time()
  problem <- tryCatch({
    capture.output(table <- suppressMessages(suppressWarnings(
      get(words[1])(frame[names(frame) != "group"], frame$group)
    )))
    write.csv(table, words[3], row.names = FALSE)
    ""
  }, error = function(error) gsub("\\s+", " ", conditionMessage(error)))
  cat(sum((proc.time() - started)[1:2]), "\t", problem, "\n", sep = "")
  flush(stdout())
}
