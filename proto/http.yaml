# The HTTP route of each RPC.
type: google.api.Service
config_version: 3
http:
  rules:
    - selector: sledmesh.v1.EventService.AppendEvents
      post: /v1/events
      body: "*"
    - selector: sledmesh.v1.EventService.StreamAppendEvents
      post: /v1/events:stream
      body: "*"
    - selector: sledmesh.v1.EventService.ListEvents
      get: /v1/events
    - selector: sledmesh.v1.EventService.WatchEvents
      get: /v1/events:watch
    - selector: sledmesh.v1.EventService.ListStories
      get: /v1/stories
    - selector: sledmesh.v1.WorkService.ResolveStory
      get: /v1/stories:resolve

    - selector: sledmesh.v1.SessionService.AssemblePromptContext
      post: /v1/sessions/{session}/context
      body: "*"
    - selector: sledmesh.v1.SessionService.Commit
      post: /v1/sessions/{session}/commit
      body: "*"
    - selector: sledmesh.v1.SessionService.GetSession
      get: /v1/sessions/{session}
    - selector: sledmesh.v1.SessionService.UpdateSession
      patch: /v1/sessions/{session}
      body: settings
    - selector: sledmesh.v1.SessionService.ListSessions
      get: /v1/sessions
    - selector: sledmesh.v1.SessionService.DeleteSession
      delete: /v1/sessions/{session}

    - selector: sledmesh.v1.ClusterService.GetNode
      get: /v1/node
    - selector: sledmesh.v1.ClusterService.ListSleds
      get: /v1/sleds
    - selector: sledmesh.v1.ClusterService.WatchSleds
      get: /v1/sleds:watch
    - selector: sledmesh.v1.ClusterService.RetireSled
      post: /v1/sleds/{name}/retire
      body: "*"
    - selector: sledmesh.v1.AdminService.DismissNotices
      post: /v1/sleds/{name}/dismiss
      body: "*"
    - selector: sledmesh.v1.AdminService.MoveFirstHome
      post: /v1/sleds/{name}/first-home
      body: "*"
    - selector: sledmesh.v1.ClusterService.CreateInvite
      post: /v1/invites
      body: "*"
    - selector: sledmesh.v1.ClusterService.ListInvites
      get: /v1/invites
    - selector: sledmesh.v1.ClusterService.RevokeInvite
      delete: /v1/invites/{id}
    - selector: sledmesh.v1.ClusterService.CreateToken
      post: /v1/tokens
      body: "*"
    - selector: sledmesh.v1.ClusterService.ListTokens
      get: /v1/tokens
    - selector: sledmesh.v1.ClusterService.RevokeToken
      delete: /v1/tokens/{id}
    - selector: sledmesh.v1.ClusterService.JoinCluster
      post: /v1/node/join
      body: "*"
    - selector: sledmesh.v1.ClusterService.Backup
      get: /v1/node/backup

    - selector: sledmesh.v1.PromptService.AppendMessages
      post: /v1/sessions/{session}/messages
      body: "*"
    - selector: sledmesh.v1.PromptService.ListMessages
      get: /v1/sessions/{session}/messages
    - selector: sledmesh.v1.HistoryService.SyncMessages
      put: /v1/sessions/{session}/messages
      body: "*"
    - selector: sledmesh.v1.HistoryService.SearchMessages
      get: /v1/sessions/{session}/messages/search
    - selector: sledmesh.v1.HistoryService.Recall
      post: /v1/sessions/{session}/recall
      body: "*"
    - selector: sledmesh.v1.PromptService.BuildPrompt
      post: /v1/sessions/{session}/prompt
      body: "*"
    - selector: sledmesh.v1.PromptService.Compact
      post: /v1/sessions/{session}/compact
      body: "*"
    - selector: sledmesh.v1.PromptService.ReportUsage
      post: /v1/sessions/{session}/usage
      body: "*"
    - selector: sledmesh.v1.PromptService.ListUsage
      get: /v1/sessions/{session}/usage
    - selector: sledmesh.v1.PromptService.GetMemory
      get: /v1/sessions/{session}/memory
    - selector: sledmesh.v1.PromptService.UpdateMemory
      patch: /v1/sessions/{session}/memory
      body: "*"
    - selector: sledmesh.v1.PromptService.GetPersona
      get: /v1/personas/{name}
    - selector: sledmesh.v1.PromptService.UpdatePersona
      patch: /v1/personas/{name}
      body: persona
    - selector: sledmesh.v1.PromptService.ListPersonas
      get: /v1/personas
    - selector: sledmesh.v1.PromptService.DeletePersona
      delete: /v1/personas/{name}

    - selector: sledmesh.v1.WorkService.ReportPresence
      post: /v1/sessions/{session}/presence
      body: "*"
    - selector: sledmesh.v1.WorkService.ListAgents
      get: /v1/agents
    - selector: sledmesh.v1.WorkService.CreateClaim
      post: /v1/claims
      body: "*"
    - selector: sledmesh.v1.WorkService.ClaimNext
      post: /v1/claims:next
      body: "*"
    - selector: sledmesh.v1.WorkService.ReleaseClaims
      post: /v1/claims:release
      body: "*"
    - selector: sledmesh.v1.WorkService.ListClaims
      get: /v1/claims
    - selector: sledmesh.v1.WorkService.CheckPaths
      post: /v1/claims:check
      body: "*"
    - selector: sledmesh.v1.WorkService.SendMail
      post: /v1/mail
      body: "*"
    - selector: sledmesh.v1.WorkService.ListMail
      get: /v1/mail
    - selector: sledmesh.v1.WorkService.WaitForWake
      post: /v1/sessions/{session}/wake
      body: "*"
    - selector: sledmesh.v1.WorkService.GetBrief
      get: /v1/brief
    - selector: sledmesh.v1.WorkService.UpdateBrief
      patch: /v1/brief
      body: "*"
    - selector: sledmesh.v1.RetentionService.GetRetention
      get: /v1/retention
    - selector: sledmesh.v1.RetentionService.SetRetention
      patch: /v1/retention
      body: "*"
    - selector: sledmesh.v1.RetentionService.ApplyRetention
      post: /v1/retention:apply
      body: "*"
    - selector: sledmesh.v1.RetentionService.Redact
      post: /v1/redactions
      body: "*"
    - selector: sledmesh.v1.RetentionService.DeleteSessions
      post: /v1/sessions:delete
      body: "*"
