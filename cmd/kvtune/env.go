package main

import "github.com/spf13/cobra"

func newEnvCommand() *cobra.Command { return &cobra.Command{Use: "env", Hidden: true} }
