//! `carom bulk`.

use std::io::{IsTerminal, stdin};
use std::time::Duration;

use anyhow::{Context, ensure};
use clap::{Args, Subcommand};
use indicatif::{HumanCount, ProgressBar, ProgressStyle};
use reqwest::Method;

use super::connect::ConnectArgs;
use super::links::ChangeArgs;
use super::output;
use super::usage::UsageError;
use crate::client::ApiClient;
use crate::wire::Problem;
use crate::wire::api::{
    BulkAction, BulkChange, BulkEdit, BulkFilter, BulkJob, BulkJobs, BulkOnlyChange, BulkSelection, BulkState,
    BulkWait, LinkChange,
};

const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// A job outlasts a writer's restart, so following it does too.
const FAILED_POLLS_MAX: u32 = 150;
const SHOWN_REFUSALS_MAX: usize = 20;

#[derive(Args)]
#[command(after_help = "Examples:
  carom bulk edit --where-host old.example.com --destination-host new.example.com
  carom bulk edit --where-tag autumn --add-tag archive --remove-tag autumn --expires 30d
  carom bulk edit --where-owner alice --owner bob
  carom bulk delete --where-tag test
  carom bulk restore --where-job 12")]
pub struct Bulk {
    #[command(subcommand)]
    action: Action,

    #[command(flatten)]
    connect: ConnectArgs,
}

#[derive(Subcommand)]
enum Action {
    /// Change the links that pass a filter
    Edit(Box<Edit>),
    /// Delete the links that pass a filter
    Delete(Selection),
    /// Restore the deleted links that pass a filter
    Restore(Selection),
    /// List your recent bulk jobs
    Jobs,
    /// Follow a job until it ends, and show its result
    Show { id: i64 },
    /// Stop a job. The links that it has changed stay changed
    Stop { id: i64 },
}

#[derive(Args)]
#[command(next_help_heading = "Which links")]
struct Selection {
    /// Links with this tag
    #[arg(long, value_name = "TAG")]
    where_tag: Option<String>,

    /// Links on this short domain, which may be `default`
    #[arg(long, value_name = "HOST")]
    where_domain: Option<String>,

    /// Links with a destination on exactly this host
    #[arg(long, value_name = "HOST")]
    where_host: Option<String>,

    /// The links with these codes or short URLs
    #[arg(long, value_name = "CODE", num_args = 1..)]
    where_code: Option<Vec<String>>,

    /// The links that this earlier job changed
    #[arg(long, value_name = "ID")]
    where_job: Option<i64>,

    /// For admins: this owner's links in place of your own, or everyone's with '*'
    #[arg(long, value_name = "NAME")]
    where_owner: Option<String>,

    /// All of your links
    #[arg(long)]
    all: bool,

    /// Only count the links
    #[arg(long)]
    dry_run: bool,

    /// Do not ask before changing them
    #[arg(long, short)]
    yes: bool,
}

#[derive(Args)]
struct Edit {
    /// Move the destinations on --where-host, or else on the host of each link's main destination, to this host
    #[arg(long, value_name = "HOST", conflicts_with = "long_url")]
    destination_host: Option<String>,

    /// Add a tag; repeatable
    #[arg(long, value_name = "TAG")]
    add_tag: Option<Vec<String>>,

    /// Remove a tag; repeatable
    #[arg(long, value_name = "TAG")]
    remove_tag: Option<Vec<String>>,

    /// For admins: hand the links to this owner
    #[arg(long, value_name = "NAME")]
    owner: Option<String>,

    /// Make the links answer 410 until they are enabled
    #[arg(long, conflicts_with = "enable")]
    disable: bool,

    /// Make disabled links work again
    #[arg(long)]
    enable: bool,

    #[command(flatten)]
    change: ChangeArgs,

    #[command(flatten)]
    selection: Selection,
}

impl Edit {
    fn into_parts(self) -> anyhow::Result<(Selection, BulkChange)> {
        let set = BulkChange {
            link: LinkChange {
                disabled: (self.disable || self.enable).then_some(self.disable),
                ..self.change.change()?
            },
            bulk: BulkOnlyChange {
                destination_host: self.destination_host,
                add_tags: self.add_tag,
                remove_tags: self.remove_tag,
                owner: self.owner,
            },
        };
        if set == BulkChange::default() {
            return Err(UsageError("say what to change; `carom bulk edit --help` lists the options".into()).into());
        }
        Ok((self.selection, set))
    }
}

impl Bulk {
    pub async fn run(self) -> anyhow::Result<()> {
        let (api, as_json) = (self.connect.client()?, self.connect.json);
        let job = match self.action {
            Action::Edit(edit) => {
                let (selection, set) = edit.into_parts()?;
                selection.start(&api, BulkAction::Edit, Some(set)).await?
            }
            Action::Delete(selection) => selection.start(&api, BulkAction::Delete, None).await?,
            Action::Restore(selection) => selection.start(&api, BulkAction::Restore, None).await?,
            Action::Jobs => return list(api.get("bulk/jobs").await?, as_json),
            Action::Show { id } => api.get(&format!("bulk/jobs/{id}")).await?,
            Action::Stop { id } => {
                return report(&api.call(api.request(Method::POST, &format!("bulk/jobs/{id}/stop"))).await?, as_json);
            }
        };

        let job = follow(&api, job).await?;
        report(&job, as_json)?;
        ensure!(job.state == BulkState::Done, "the job stopped before it was through");
        ensure!(job.refused == 0, "{} of the links could not be changed", HumanCount(job.refused));
        Ok(())
    }
}

impl Selection {
    /// Counts the links, asks, and starts the job. Returns the count's result if there is nothing to start.
    async fn start(self, api: &ApiClient, action: BulkAction, set: Option<BulkChange>) -> anyhow::Result<BulkJob> {
        let filter = BulkFilter {
            tag: self.where_tag,
            domain: self.where_domain,
            destination_host: self.where_host,
            codes: self.where_code,
            job: self.where_job,
            owner: self.where_owner,
            all: self.all,
        };
        if filter == BulkFilter::default() {
            return Err(UsageError("say which links, with an option such as --where-tag, or with --all".into()).into());
        }
        let send = async |dry_run, max_matched| {
            let request = api.request(Method::POST, &format!("bulk/{action}")).query(&BulkWait { wait: Some(0) });
            let filter = filter.clone();
            api.call::<BulkJob>(match set.clone() {
                Some(set) => request.json(&BulkEdit { filter, set, dry_run, max_matched }),
                None => request.json(&BulkSelection { filter, dry_run, max_matched }),
            })
            .await
        };

        let count = send(true, None).await?;
        if self.dry_run || count.matched == 0 {
            return Ok(count);
        }
        if !self.yes {
            confirm(&count)?;
        }
        send(false, (!self.yes).then_some(count.matched)).await
    }
}

fn describe_count(count: &BulkJob) -> String {
    let mut text = match count.matched {
        0 => "No link matches.".into(),
        1 => "1 link matches:".into(),
        matched => format!("{} links match:", HumanCount(matched)),
    };
    for example in &count.examples {
        text += &format!("\n  {example}");
    }
    if count.matched > count.examples.len() as u64 {
        text += "\n  …";
    }
    for note in count.left_out.notes() {
        text += &format!("\n{note}");
    }
    text
}

fn confirm(count: &BulkJob) -> anyhow::Result<()> {
    eprintln!("{}", describe_count(count));
    if !stdin().is_terminal() {
        return Err(UsageError(format!("nothing was changed; add --yes to {} them", count.action)).into());
    }
    eprint!("Type y to {} them: ", count.action);
    let answer = stdin().lines().next().transpose()?.unwrap_or_default();
    ensure!(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"), "nothing was changed");
    Ok(())
}

async fn follow(api: &ApiClient, mut job: BulkJob) -> anyhow::Result<BulkJob> {
    let Some(id) = job.id.filter(|_| job.state == BulkState::Running) else { return Ok(job) };
    eprintln!("Job {id} goes on even if this command ends. `carom bulk stop {id}` stops it.");
    let style = ProgressStyle::with_template("{bar:30} {human_pos}/{human_len} links, {eta} left {msg}");
    let progress = ProgressBar::new(job.matched).with_style(style.expect("the template is valid"));

    let mut failures = 0;
    while job.state == BulkState::Running {
        progress.set_position(job.processed);
        progress.set_message(job.detail.as_ref().map(|why| format!("({why})")).unwrap_or_default());
        tokio::time::sleep(POLL_INTERVAL).await;

        let may_pass =
            |error: &anyhow::Error| error.downcast_ref::<Problem>().is_none_or(|problem| problem.status == 503);
        match api.get(&format!("bulk/jobs/{id}")).await {
            Err(error) if failures < FAILED_POLLS_MAX && may_pass(&error) => failures += 1,
            read => {
                (job, failures) =
                    (read.with_context(|| format!("lost sight of job {id}; try `carom bulk show {id}`"))?, 0)
            }
        }
    }
    progress.finish_and_clear();
    Ok(job)
}

fn report(job: &BulkJob, as_json: bool) -> anyhow::Result<()> {
    if as_json {
        return output::json(job);
    }
    let Some(id) = job.id else { return output::line(describe_count(job)) };
    let [matched, changed, unchanged, refused] = [job.matched, job.changed, job.unchanged, job.refused].map(HumanCount);
    output::line(format_args!(
        "Job {id}: {matched} matched, {changed} changed, {unchanged} unchanged, {refused} refused."
    ))?;
    if let Some(why) = &job.detail {
        output::line(format_args!("It is {}: {why}.", job.state))?;
    }

    for note in job.left_out.notes() {
        output::line(note)?;
    }
    for refusal in job.refusals.iter().take(SHOWN_REFUSALS_MAX) {
        let link = [refusal.domain.as_deref(), refusal.short_code.as_deref()].into_iter().flatten().collect::<Vec<_>>();
        let subject = refusal.line.map_or(link.join("/"), |line| format!("line {line}"));
        output::line(format!("  {subject}: {}", refusal.detail).replace(char::is_control, " "))?;
    }
    if job.refusals.len() > SHOWN_REFUSALS_MAX {
        output::line(format_args!("`carom bulk show {id} --json` lists more."))?;
    }
    if job.action == BulkAction::Delete && job.changed > 0 {
        output::line(format_args!("To undo it: carom bulk restore --where-job {id}"))?;
    }
    Ok(())
}

fn list(jobs: BulkJobs, as_json: bool) -> anyhow::Result<()> {
    if as_json {
        return output::json(&jobs);
    }
    let row = |job: BulkJob| {
        let [matched, changed, refused] = [job.matched, job.changed, job.refused].map(|count| count.to_string());
        let started = output::time(job.created_at);
        [output::or_dash(job.id), job.action.to_string(), job.state.to_string(), matched, changed, refused, started]
    };
    output::table(["ID", "ACTION", "STATE", "MATCHED", "CHANGED", "REFUSED", "STARTED"], jobs.jobs.into_iter().map(row))
}
