"""The passes, one to a file. `tirc.driver.pipelines` puts them in order."""
