<?xml version='1.0' encoding='utf-8'?>
<testsuites tests="3" failures="0" errors="0" skipped="1" time="0.718">
  <testsuite name="scoresweep 2025-03-30" tests="3" failures="0" errors="0" skipped="1" time="0.718">
    <testcase classname="scoresweep" name="ranks well" />
    <testcase classname="scoresweep" name="roc_auc &gt;= -0.01 against baseline" />
    <testcase classname="scoresweep" name="recall &gt;= -10% against previous by channel">
      <skipped message="could judge nothing for 'champion', 'challenger' (there is no earlier run)" />
    </testcase>
  </testsuite>
</testsuites>
